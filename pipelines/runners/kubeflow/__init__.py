"""All that knows of Kubeflow: kfp.local, the compiled pipeline, its server, and Trainer."""
