apiVersion: v2
name: tenantry
description: The Tenantry hub, or its pull agent
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
