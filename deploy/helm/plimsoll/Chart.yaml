apiVersion: v2
name: plimsoll
description: A tensor-parallel LLM serving node, sized from its memory plan
type: application
version: 0.1.0
appVersion: 0.1.0
# gRPC probes are stable from here on.
kubeVersion: ">=1.27.0-0"
