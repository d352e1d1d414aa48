# One training on Kubernetes, with KubeRay 1.6 or later. Replace the values marked EDIT, then:
#   kubectl apply --filename deploy/rayjob.yaml
#   kubectl logs --follow job/limbwise
# See docs/clusters.md.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: limbwise
spec:
  # EDIT: the command. Paths are those of the volume below.
  entrypoint: python -m limbwise train idpr-lsp data.root=/shared/data
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # It runs the command, and takes no workers.
      template:
        spec:
          securityContext: &security {fsGroup: 1000}
          containers:
            - name: head
              image: &image registry.example/limbwise:EDIT  # EDIT: built from deploy/Dockerfile.
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {memory: 8Gi}
              env: &environment
                # The head and the workers' replicas. The command waits for all of them.
                - {name: LIMBWISE_NODES, value: "3"}
                - {name: LIMBWISE_HOME, value: /shared/limbwise}
                - {name: HF_HOME, value: /shared/huggingface}
                # EDIT: your server's full service name. Or delete this, for SQLite in the home.
                - {name: MLFLOW_TRACKING_URI, value: "http://mlflow.EDIT.svc.cluster.local:5000"}
              volumeMounts: &mounts
                - {name: shared, mountPath: /shared}
                - {name: shared-memory, mountPath: /dev/shm}
          volumes: &volumes
            # EDIT: a ReadWriteMany claim, whose file system supports locks.
            - {name: shared, persistentVolumeClaim: {claimName: EDIT}}
            - {name: shared-memory, emptyDir: {medium: Memory}}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            securityContext: *security
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
                env: *environment
                volumeMounts: *mounts
            volumes: *volumes
