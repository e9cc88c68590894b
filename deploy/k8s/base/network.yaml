# Everything is denied but what follows. Namespaces take part by the label remit/role.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-all-but-dns}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}}]
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: callers}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector: {matchExpressions: [{key: remit/role, operator: In, values: [agents, systems, ingress]}]}
        - podSelector: {matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [console, gateway, revocation]}]}
      ports: [{port: 8000}]
    - from: [{namespaceSelector: {matchLabels: {remit/role: monitoring}}}]
      ports: [{port: 9000}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: to-the-services}
spec:
  podSelector: {matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [console, gateway]}]}
  policyTypes: [Egress]
  egress:
    - {to: [{podSelector: {}}], ports: [{port: 8000}]}
---
# The revocation service asks these two whether a kill switch names an id that they have seen.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: to-scope-lookups}
spec:
  podSelector: {matchLabels: {app.kubernetes.io/component: revocation}}
  policyTypes: [Egress]
  egress:
    - to: [{podSelector: {matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [authority, policy]}]}}]
      ports: [{port: 8000}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: to-kafka-and-postgres}
spec:
  podSelector: {matchExpressions: [{key: app.kubernetes.io/component, operator: NotIn, values: [console, gateway]}]}
  policyTypes: [Egress]
  egress:
    - to: [{namespaceSelector: {matchLabels: {remit/role: data}}}]
      ports: [{port: 9093}, {port: 5432}]
---
# Identity providers, webhooks and Slack. Narrow this to yours, and add any that are internal.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: to-public-https}
spec:
  podSelector: {matchExpressions: [{key: app.kubernetes.io/component, operator: NotIn, values: [gateway, setup]}]}
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]}
      ports: [{port: 443}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: to-business-systems}
spec:
  podSelector: {matchExpressions: [{key: app.kubernetes.io/component, operator: In, values: [executor, policy]}]}
  policyTypes: [Egress]
  egress:
    - to: [{namespaceSelector: {matchLabels: {remit/role: systems}}}]
