"""Keeps a Merkle log for each tenant, and serves bundles, searches and SOC streams from it."""
