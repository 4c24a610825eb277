from embryoflow.pipelines.cli import main

main()
