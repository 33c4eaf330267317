# Two templates that between them set every field that a hash can cover. The third sets fields to their defaults.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: plain, namespace: farm}
spec:
  selector: {matchLabels: {app: plain}}
  template:
    metadata:
      name: named
      generateName: named-
      namespace: farm
      uid: one
      resourceVersion: "2"
      generation: 3
      creationTimestamp: "2030-01-01T00:00:00Z"
      deletionTimestamp: "2030-01-02T00:00:00Z"
      deletionGracePeriodSeconds: 4
      labels: {name: first, app: plain}
      annotations: {kubectl.kubernetes.io/restartedAt: "2030-01-01T00:00:00Z"}
      ownerReferences:
        - {apiVersion: v1, kind: ConfigMap, name: owner, uid: two, controller: true, blockOwnerDeletion: true}
    spec:
      restartPolicy: Always
      terminationGracePeriodSeconds: 5
      hostPID: true
      hostIPC: true
      hostname: barn
      hostAliases: [{ip: 192.0.2.1, hostnames: [pump]}]
      imagePullSecrets: [{name: login}]
      nodeSelector: {ssd: "true"}
      tolerations: [{key: hot, operator: Equal, value: "yes", effect: NoExecute, tolerationSeconds: 6}]
      securityContext:
        runAsUser: 7
        runAsGroup: 8
        runAsNonRoot: true
        fsGroup: 9
        fsGroupChangePolicy: OnRootMismatch
        supplementalGroups: [10]
        seccompProfile: {type: Unconfined}
        sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "0"}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - &nodes
                matchExpressions: [{key: site, operator: In, values: [barn]}]
                matchFields: [{key: metadata.name, operator: In, values: [pi]}]
          preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, preference: *nodes}]
        podAffinity: &pods
          requiredDuringSchedulingIgnoredDuringExecution:
            - &term
              labelSelector: &selector
                matchLabels: {tier: web}
                matchExpressions: [{key: team, operator: Exists}]
              namespaces: [farm]
              namespaceSelector: *selector
              topologyKey: site
              matchLabelKeys: [app]
              mismatchLabelKeys: [name]
          preferredDuringSchedulingIgnoredDuringExecution: [{weight: 2, podAffinityTerm: *term}]
        podAntiAffinity: *pods
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: site
          whenUnsatisfiable: DoNotSchedule
          labelSelector: *selector
          minDomains: 2
          nodeAffinityPolicy: Honor
          nodeTaintsPolicy: Ignore
          matchLabelKeys: [app]
      volumes:
        - {name: host, hostPath: {path: /srv, type: Directory}}
        - {name: memory, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        - name: config
          configMap: {name: config, items: [{key: a, path: b, mode: 256}], defaultMode: 288, optional: true}
        - name: secret
          secret: {secretName: secret, items: [{key: a, path: b}], defaultMode: 288, optional: true}
        - {name: data, persistentVolumeClaim: {claimName: data, readOnly: true}}
      initContainers:
        - {name: first, image: "app:1"}
        - {name: sidecar, image: "app:1", restartPolicy: Always}
      containers:
        - name: main
          image: app:1
          imagePullPolicy: Never
          command: [run]
          args: [fast]
          workingDir: /work
          stdin: true
          tty: true
          envFrom:
            - {prefix: A_, configMapRef: {name: config, optional: true}}
            - {prefix: B_, secretRef: {name: secret, optional: true}}
          env:
            - {name: A, value: a}
            - {name: B, valueFrom: {configMapKeyRef: {name: config, key: a, optional: true}}}
            - {name: C, valueFrom: {secretKeyRef: {name: secret, key: a, optional: true}}}
            - {name: D, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: E, valueFrom: {resourceFieldRef: {containerName: main, resource: limits.cpu, divisor: 1m}}}
          ports: [{name: http, containerPort: 80, hostPort: 8080, hostIP: 127.0.0.1, protocol: UDP}]
          resources: {requests: {cpu: 10m}, limits: {cpu: 20m, memory: 8Mi}}
          volumeMounts:
            - {name: host, mountPath: /host, subPath: in, readOnly: true, mountPropagation: HostToContainer}
            - {name: memory, mountPath: /memory}
            - {name: config, mountPath: /config}
            - {name: secret, mountPath: /secret}
            - {name: data, mountPath: /data, subPath: part}
          securityContext:
            privileged: true
            runAsUser: 1
            runAsGroup: 2
            runAsNonRoot: true
            capabilities: {add: [NET_ADMIN], drop: [ALL]}
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: true
            seccompProfile: {type: RuntimeDefault}
          startupProbe: {exec: {command: ["true"]}, initialDelaySeconds: 1}
          readinessProbe:
            httpGet: {path: /up, port: http, scheme: HTTPS, httpHeaders: [{name: Host, value: barn}]}
            initialDelaySeconds: 1
            timeoutSeconds: 2
            periodSeconds: 3
            successThreshold: 4
            failureThreshold: 5
          livenessProbe: {tcpSocket: {port: 80}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: stack, namespace: farm}
spec:
  selector: {matchLabels: {app: stack}}
  template:
    metadata: {labels: {app: stack}}
    spec:
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: data}}
        - {name: files, secret: {secretName: secret}}
        - {name: host, hostPath: {path: /srv, type: Directory}}
      containers:
        - name: probed
          image: app:1
          imagePullPolicy: Always
          command: [run]
          args: [fast]
          workingDir: /work
          stdin: true
          tty: true
          env: [{name: A, value: a}]
          ports: [{containerPort: 80, hostPort: 8080, hostIP: 127.0.0.1, protocol: UDP}]
          resources: {requests: {cpu: 10m}, limits: {cpu: 20m, memory: 8Mi}}
          volumeMounts:
            - {name: data, mountPath: /data, subPath: part, readOnly: true}
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
          securityContext:
            privileged: true
            runAsNonRoot: true
            capabilities: {add: [NET_ADMIN], drop: [ALL]}
            readOnlyRootFilesystem: true
            seccompProfile: {type: Unconfined}
          startupProbe: {exec: {command: ["true"]}, initialDelaySeconds: 1}
          readinessProbe:
            httpGet: {path: /up, port: 80, scheme: HTTPS, httpHeaders: [{name: Host, value: barn}]}
            initialDelaySeconds: 1
          livenessProbe: {tcpSocket: {port: 80}}
          compose: &compose
            aliases: [hen]
            network: none
            restart: OnFailure
            user: nobody
            groups: [video]
            devices: {/dev/in: /dev/out}
            dns: [192.0.2.53]
            sysctls: {net.ipv4.ip_unprivileged_port_start: "0"}
            init: true
            hostname: hen
            hostPID: true
            shmSize: 1Mi
            stopSignal: SIGINT
            relativeMounts: {/data: {copyFrom: files, isFile: true, formerClaim: old}}
        - name: dependent
          image: app:1
          env: [{name: D, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
          volumeMounts: [{name: data, mountPath: /data, subPath: part}]
          compose: {<<: *compose, dependsOn: {probed: Ready}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: defaults, namespace: farm}
spec:
  selector: {matchLabels: {app: defaults}}
  template:
    metadata: {labels: {app: defaults}, creationTimestamp: null}
    spec:
      hostNetwork: true
      securityContext: {fsGroupChangePolicy: Always}
      affinity: {nodeAffinity: {}, podAffinity: {}, podAntiAffinity: {}}
      volumes:
        - {name: host, hostPath: {path: /srv, type: ""}}
        - {name: config, configMap: {name: config, optional: false}}
      containers:
        - name: main
          image: app:1
          resources: {}
          envFrom: [{configMapRef: {name: config, optional: false}}]
          env: [{name: B, valueFrom: {configMapKeyRef: {name: config, key: a, optional: false}}}]
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: false, mountPropagation: None}
            - {name: config, mountPath: /config}
          securityContext: {privileged: false, readOnlyRootFilesystem: false, capabilities: {}}
