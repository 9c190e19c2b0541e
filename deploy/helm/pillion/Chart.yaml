apiVersion: v2
name: pillion
description: Pillion as a shared gateway, for agent platforms that cannot have a sidecar.
version: 0.1.0
appVersion: 0.1.0
