# A metrics router. Each event is one sample: `subject` is the metric's name, `type` is `gauge` or
# `counter`, tags such as `env` and `host` are attributes, and the data is like {"value": 0.5}.
#
# The 50 Triggers of the route `store` choose where a sample is kept: the lowest `route-order` that
# matches wins. Two more at the end take copies, and the last gets what has no store. To try it:
#
#   echo '{"specversion": "1.0", "id": "1", "source": "/agent", "type": "gauge",
#          "subject": "node.cpu.idle", "data": {"value": 0.5}}' |
#     switchyard explain metrics --event - -f config/examples/metrics-router.yaml
apiVersion: eventing.knative.dev/v1
kind: Broker
metadata:
  name: metrics
  annotations: {switchyard.dev/partition-by: subject}
---
# First, by what the data holds: samples that must not reach a real store.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: negative-counters, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "10"}}
spec:
  broker: metrics
  filters: [cel: 'ce.type == "counter" && data.value < 0']
  subscriber: {ref: {apiVersion: v1, kind: Service, name: quarantine}, uri: /negative-counters}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: impossible-percentages, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "10"}}
spec:
  broker: metrics
  filters: [cel: 'ce.subject.endsWith(".percent") && data.value > 100']
  subscriber: {ref: {apiVersion: v1, kind: Service, name: quarantine}, uri: /impossible-percentages}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: synthetic, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "10"}}
spec:
  broker: metrics
  filters: [cel: 'has(data.synthetic) && data.synthetic == true']
  subscriber: {ref: {apiVersion: v1, kind: Service, name: quarantine}, uri: /synthetic}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: load-tests, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "10"}}
spec:
  broker: metrics
  filters: [cel: 'has(data.run) && data.run.startsWith("load-")']
  subscriber: {ref: {apiVersion: v1, kind: Service, name: quarantine}, uri: /load-tests}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: unknown-units, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "10"}}
spec:
  broker: metrics
  filters: [cel: 'has(data.unit) && !(data.unit in ["s", "bytes"])']
  subscriber: {ref: {apiVersion: v1, kind: Service, name: quarantine}, uri: /unknown-units}
---
# Then by tag, whatever the name: what is not production stays out of production's stores.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: development, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "20"}}
spec:
  broker: metrics
  filters: [cesql: "env IN ('dev', 'local')"]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: sandbox}, uri: /development}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: staging, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "20"}}
spec:
  broker: metrics
  filters: [exact: {env: staging}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: sandbox}, uri: /staging}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: previews, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "20"}}
spec:
  broker: metrics
  filters: [glob: {env: 'pr-[0-9]*'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: sandbox}, uri: /previews}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: canaries, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "20"}}
spec:
  broker: metrics
  filters: [suffix: {host: -canary}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: sandbox}, uri: /canaries}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: laptops, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "20"}}
spec:
  broker: metrics
  filters: [regex: {host: '^(mac|thinkpad)-[a-z]+$'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: sandbox}, uri: /laptops}
---
# Tenants and places with a store of their own.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: acme, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "30"}}
spec:
  broker: metrics
  filters: [exact: {tenant: acme}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: dedicated}, uri: /acme}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: globex, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "30"}}
spec:
  broker: metrics
  filters: [cesql: "tenant = 'globex' AND region LIKE 'us-%'"]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: dedicated}, uri: /globex}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: trials, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "30"}}
spec:
  broker: metrics
  filters: [prefix: {tenant: trial-}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: dedicated}, uri: /trials}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: government, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "30"}}
spec:
  broker: metrics
  filters: [glob: {region: '{us,eu}-gov-*'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: dedicated}, uri: /government}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: edge, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "30"}}
spec:
  broker: metrics
  filters: [cesql: "host LIKE 'edge-%' AND NOT EXISTS tenant"]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: dedicated}, uri: /edge}
---
# A narrow name pattern comes before the wide one that would also match.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: per-core-cpu, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "40"}}
spec:
  broker: metrics
  filters: [regex: {subject: '^node\.cpu\.core[0-9]+\.'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: short-term}, uri: /per-core-cpu}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: histogram-buckets, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "40"}}
spec:
  broker: metrics
  filters: [suffix: {subject: .bucket}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: short-term}, uri: /histogram-buckets}
---
# The rest go by name. Hosts:
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: cpu, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [prefix: {subject: node.cpu.}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: hosts}, uri: /cpu}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: memory, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [glob: {subject: 'node.{memory,swap}.*'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: hosts}, uri: /memory}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: disks, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [regex: {subject: '^node\.disk\.(sd[a-z]|nvme[0-9]+)\.'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: hosts}, uri: /disks}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: filesystems, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [prefix: {subject: node.fs.}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: hosts}, uri: /filesystems}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: network, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [glob: {subject: 'node.net.eth[0-9].*'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: hosts}, uri: /network}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: load, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [cesql: "subject IN ('node.load1', 'node.load5', 'node.load15')"]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: hosts}, uri: /load}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: gpus, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [glob: {subject: 'node.gpu?.*'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: hosts}, uri: /gpus}
---
# Kubernetes:
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: pods, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [glob: {subject: 'kube.{pod,container}.*'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: cluster}, uri: /pods}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: workloads, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [regex: {subject: '^kube\.(deployment|statefulset|daemonset)\.'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: cluster}, uri: /workloads}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: jobs, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [glob: {subject: 'kube.{job,cronjob}.*'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: cluster}, uri: /jobs}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: api-server, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [prefix: {subject: kube.apiserver.}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: cluster}, uri: /api-server}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: etcd, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [prefix: {subject: etcd.}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: cluster}, uri: /etcd}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: dns, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [cesql: "subject LIKE 'coredns.%'"]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: cluster}, uri: /dns}
---
# Databases and queues:
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: postgres, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [glob: {subject: '{postgres,pgbouncer}.*'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: databases}, uri: /postgres}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: mysql, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [regex: {subject: '^(mysql|mariadb)\.'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: databases}, uri: /mysql}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: redis, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [prefix: {subject: redis.}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: databases}, uri: /redis}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: search, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [glob: {subject: '{elastic,open}search.*'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: databases}, uri: /search}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: kafka-lag, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [glob: {subject: 'kafka.consumer.*.lag'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: databases}, uri: /kafka-lag}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: kafka-brokers, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [regex: {subject: '^kafka\.broker[0-9]+\.'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: databases}, uri: /kafka-brokers}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: rabbitmq, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [prefix: {subject: rabbitmq.}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: databases}, uri: /rabbitmq}
---
# Applications:
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: http-errors, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [regex: {subject: '^http\.status\.[45][0-9]{2}$'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: applications}, uri: /http-errors}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: http-latency, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [glob: {subject: 'http.latency.p{50,90,99}'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: applications}, uri: /http-latency}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: grpc, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [prefix: {subject: grpc.}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: applications}, uri: /grpc}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: proxies, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [any: [prefix: {subject: nginx.}, prefix: {subject: envoy.}]]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: applications}, uri: /proxies}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: jvm, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [prefix: {subject: jvm.}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: applications}, uri: /jvm}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: go, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [cesql: "subject LIKE 'go.%' AND type = 'gauge'"]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: applications}, uri: /go}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: caches, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [glob: {subject: 'cache.*.{hits,misses}'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: applications}, uri: /caches}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: slow-queries, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [cel: 'ce.subject == "query.seconds" && data.value >= 1']
  subscriber: {ref: {apiVersion: v1, kind: Service, name: applications}, uri: /slow-queries}
---
# The business:
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: orders, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [prefix: {subject: shop.orders.}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: warehouse}, uri: /orders}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: payments, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [glob: {subject: 'shop.{payments,refunds}.*'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: warehouse}, uri: /payments}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: sign-ups, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [exact: {subject: shop.signups}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: warehouse}, uri: /sign-ups}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: experiments, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [regex: {subject: '^experiment\.[a-z-]+\.(control|variant)$'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: warehouse}, uri: /experiments}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: cloud-costs, annotations: {switchyard.dev/route: store, switchyard.dev/route-order: "50"}}
spec:
  broker: metrics
  filters: [cel: 'ce.subject.startsWith("cost.") && data.currency == "USD"']
  subscriber: {ref: {apiVersion: v1, kind: Service, name: warehouse}, uri: /cloud-costs}
---
# Copies. These are in no route, so a sample goes here as well as to its store.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: paging}
spec:
  broker: metrics
  filters: [exact: {severity: critical}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: alerts}, uri: /paging}
---
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: finance}
spec:
  broker: metrics
  filters: [glob: {subject: '{shop.payments,cost}.*'}]
  subscriber: {ref: {apiVersion: v1, kind: Service, name: archive}, uri: /finance}
---
# The default store.
apiVersion: eventing.knative.dev/v1
kind: Trigger
metadata: {name: everything-else, annotations: {switchyard.dev/route: store, switchyard.dev/fallback: "true"}}
spec:
  broker: metrics
  subscriber: {ref: {apiVersion: v1, kind: Service, name: general}, uri: /everything-else}
