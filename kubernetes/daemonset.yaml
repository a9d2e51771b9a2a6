# gpool's device plugin, on each node that has the label gpool=enabled and gpool's package installed.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpool-device-plugin
  namespace: kube-system
spec:
  selector:
    matchLabels: {app: gpool-device-plugin}
  template:
    metadata:
      labels: {app: gpool-device-plugin}
    spec:
      nodeSelector: {gpool: enabled}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      # To tell whether a container that the kubelet does not list still has a process.
      hostPID: true
      containers:
        - name: plugin
          image: gpool-device-plugin:0.1.0 # Put the image that you have built here.
          args: [--slices=4, --resource-name=nvidia.com/gpu]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          volumeMounts:
            - {name: plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pods, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            - {name: daemon, mountPath: /run/gpool, readOnly: true}
            - {name: grants, mountPath: /run/gpool-grants}
      volumes:
        - {name: plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}}
        - {name: pods, hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}}
        - {name: daemon, hostPath: {path: /run/gpool, type: Directory}}
        - {name: grants, hostPath: {path: /run/gpool-grants, type: DirectoryOrCreate}}
