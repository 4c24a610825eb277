# Lets a pipeline's pods start, follow and delete TrainJobs and read their pods' logs, for pretraining on several nodes.
# kubectl apply --namespace NAMESPACE -f docker/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: embryoflow-launcher
rules:
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [create, get, delete]
  - apiGroups: [""]
    resources: [pods, pods/log]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: embryoflow-launcher
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: embryoflow-launcher
subjects:
  # The site's `service_account`. Kubeflow's profiles have this one; standalone Pipelines has pipeline-runner.
  - kind: ServiceAccount
    name: default-editor
