# A dispatcher more or less moves partitions, so this shrinks slowly. Replicas beyond the
# number of partitions have nothing to do.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: switchyard-dispatcher
  namespace: switchyard
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: switchyard-dispatcher}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
