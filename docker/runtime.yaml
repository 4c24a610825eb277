# How Kubeflow Trainer runs pretraining on several nodes. Unlike torch-distributed, it restarts nothing: a failed pod
# keeps its log until the launcher has copied it, and the pipeline's retry resumes from the last checkpoint.
# kubectl apply --namespace NAMESPACE -f docker/runtime.yaml
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: embryoflow
  labels:
    trainer.kubeflow.org/framework: torch
spec:
  mlPolicy:
    torch: {}
  # To have all of a job's pods scheduled at once or not at all, name the gang scheduler that your cluster has:
  # podGroupPolicy: {coscheduling: {}}
  # podGroupPolicy: {volcano: {}}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              backoffLimit: 0
              template:
                spec:
                  restartPolicy: Never
                  securityContext:
                    runAsNonRoot: true
                    seccompProfile: {type: RuntimeDefault}
                  containers:
                    - name: node
                      image: embryoflow  # each job names its own
                      securityContext:
                        allowPrivilegeEscalation: false
                        capabilities: {drop: [ALL]}
