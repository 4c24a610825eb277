# What Kubeflow Trainer 2.4's webhook refuses, of what our jobs could get wrong. Its schema alone lets these pass.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: trainer}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [trainer.kubeflow.org], apiVersions: [v1alpha1], operations: [CREATE], resources: [trainjobs]}]
  validations:
    - expression: object.spec.runtimePatches.all(it, it.manager.matches('^[a-z0-9.-]+/.+'))
      message: must be a domain-prefixed path
      reason: Forbidden
    - expression: object.spec.runtimeRef.kind == 'TrainingRuntime' && object.spec.runtimeRef.name == 'embryoflow'
      message: the specified runtime was not found
      reason: Forbidden
    - expression: "!object.spec.trainer.env.exists(it, it.name.matches('^PET_(NNODES|NPROC_PER_NODE|NODE_RANK|MASTER_)'))"
      message: must not have reserved envs
      reason: Forbidden
    - expression: >-
        object.spec.runtimePatches.all(patch, patch.trainingRuntimeSpec.template.spec.replicatedJobs.all(job,
        job.name == 'node' && job.template.spec.template.spec.containers.all(it, it.name == 'node' && !has(it.env))))
      message: must patch only the job and the container called node, and not its envs
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: trainer}
spec: {policyName: trainer, validationActions: [Deny]}
