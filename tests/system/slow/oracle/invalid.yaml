apiVersion: batch/v1
kind: Job
metadata: {name: a}
spec: {template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: "b:1"}]}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: a}
spec: {completionMode: Indexed, parallelism: 2, template: {metadata: {labels: {app: a}}, spec: {restartPolicy: Never, containers: [{name: a, image: "b:1"}]}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: a}
spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {restartPolicy: Never, containers: [{name: a, image: "b:1"}]}}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: a}
spec: {backoffLimit: -1, template: {metadata: {labels: {app: a}}, spec: {restartPolicy: Never, containers: [{name: a, image: "b:1"}]}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: a}
spec: {schedule: "61 * * * *", jobTemplate: {spec: {template: {metadata: {labels: {app: a}}, spec: {restartPolicy: Never, containers: [{name: a, image: "b:1"}]}}}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: a}
spec: {schedule: "@daily", timeZone: Mars/Olympus, jobTemplate: {spec: {template: {metadata: {labels: {app: a}}, spec: {restartPolicy: Never, containers: [{name: a, image: "b:1"}]}}}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: a}
spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {restartPolicy: Never, containers: [{name: a, image: "b:1"}]}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: a}
spec: {selector: {matchLabels: {app: b}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: "b:1"}]}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: a}
spec: {podManagementPolicy: Random, selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: "b:1"}]}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: a}
spec: {updateStrategy: {type: OnDelete, rollingUpdate: {partition: 1}}, selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {containers: [{name: a, image: "b:1"}]}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: a}
spec: {selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, spec: {activeDeadlineSeconds: 5, containers: [{name: a, image: "b:1"}]}}}
---
apiVersion: v1
kind: Pod
metadata: {name: a}
spec: {priorityClassName: nonesuch, containers: [{name: a, image: "b:1"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: a}
spec: {priority: 5, containers: [{name: a, image: "b:1"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: a}
spec: {shareProcessNamespace: true, hostPID: true, containers: [{name: a, image: "b:1"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: a}
spec: {activeDeadlineSeconds: 0, containers: [{name: a, image: "b:1"}]}
---
apiVersion: v1
kind: Pod
metadata: {name: a}
spec: {containers: [{name: a, image: b, lifecycle: {preStop: {}}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: a}
spec: {containers: [{name: a, image: b, readinessProbe: {grpc: {port: 0}}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: a}
spec: {containers: [{name: a, image: b, terminationMessagePolicy: Never}]}
---
apiVersion: v1
kind: Pod
metadata: {name: a}
spec: {containers: [{name: a, image: b, volumeMounts: [{name: a, mountPath: /a, subPath: a, subPathExpr: b}]}], volumes: [{name: a, emptyDir: {}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: a}
spec: {containers: [{name: a, image: "b:1"}], volumes: [{name: a, downwardAPI: {items: [{path: ../a, fieldRef: {fieldPath: metadata.name}}]}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: a}
spec: {containers: [{name: a, image: "b:1"}], ephemeralContainers: [{name: c, image: b}]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: a}
spec: {selector: {matchLabels: {app: a}}, minAvailable: 1, maxUnavailable: 1}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: a}
spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, minReplicas: 4, maxReplicas: 3}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: a}
spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, minReplicas: 0, maxReplicas: 3}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: a}
spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, maxReplicas: 3, metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization}}}]}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: a}
value: 1000000001
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: system-a}
value: 1
---
apiVersion: v1
kind: LimitRange
metadata: {name: a}
spec: {limits: [{type: Container, max: {cpu: "1"}, min: {cpu: "2"}}]}
---
apiVersion: v1
kind: LimitRange
metadata: {name: a}
spec: {limits: [{type: Pod, default: {cpu: "1"}}]}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: a}
spec: {hard: {cpus: "3"}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: a}
spec: {hard: {secrets: "3"}, scopes: [Terminating]}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: a}
spec: {hard: {pods: "3"}, scopes: [BestEffort, NotBestEffort]}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: a}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], local: {path: /a}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: a}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /a}, nfs: {server: nas, path: /a}}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: a}
spec: {hostPath: {path: /a}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: a}
reclaimPolicy: Retain
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: a}
rules: [{resources: [pods], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: a}
rules: [{nonResourceURLs: [/a], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: a}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: a}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: a}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: a}
subjects: [{kind: ServiceAccount, name: b}]
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: a}
spec: {leaseDurationSeconds: 0}
