apiVersion: v2
name: notes
description: A web tier on one board, with its PostgreSQL on another
version: 1.0.0
