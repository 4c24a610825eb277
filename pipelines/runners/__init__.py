"""Where steps run: in processes here, in Docker, or on Kubeflow."""
