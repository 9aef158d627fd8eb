# docs/deployment.md derives the resources from the limits. Change them together.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: boxwright
spec:
  selector:
    matchLabels: {app: boxwright}
  template:
    metadata:
      labels: {app: boxwright}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 615 # preStop + UPLOAD_SECONDS + JOB_SECONDS + 10
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: boxwright
          image: boxwright:0.1.0 # build the Dockerfile, and push it to your registry
          ports:
            - {name: http, containerPort: 8000}
          env:
            - name: BOXWRIGHT_API_KEY
              valueFrom:
                secretKeyRef: {name: boxwright, key: api-key}
            - {name: BOXWRIGHT_ANCHORS_MEMORY_BYTES, value: "1073741824"} # 1 GiB
            - {name: BOXWRIGHT_MAX_TENSOR_BYTES, value: "134217728"} # 128 MiB
            - {name: BOXWRIGHT_MAX_JSON_BYTES, value: "16777216"} # 16 MiB
            - {name: BOXWRIGHT_MAX_TOTAL_DETECTIONS, value: "100000"}
            - {name: BOXWRIGHT_DECODE_BYTES_IN_FLIGHT, value: "536870912"} # 512 MiB
            - {name: BOXWRIGHT_UPLOAD_SECONDS, value: "300"}
          resources:
            requests: {cpu: "2", memory: 2Gi, ephemeral-storage: 7Gi}
            limits: {memory: 6Gi, ephemeral-storage: 7Gi}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: # lets the Service stop routing here before the port closes
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: spool, mountPath: /tmp}
      volumes:
        - name: spool
          emptyDir: {sizeLimit: 7Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: boxwright
spec:
  selector: {app: boxwright}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: boxwright
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: boxwright}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        # Decoding can use one of the two cores, so 40% of both is 80% of its capacity.
        target: {type: Utilization, averageUtilization: 40}
