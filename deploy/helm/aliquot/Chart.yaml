apiVersion: v2
name: aliquot
description: Gives pods exact, enforced fractions of NVIDIA GPUs
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [gpu, nvidia, dra]
