# Ingress keeps no state, so it follows CPU freely.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: switchyard-ingress
  namespace: switchyard
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: switchyard-ingress}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
