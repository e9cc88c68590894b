"""Keeps one tenant's backlog on Kafka from delaying the intents of other tenants.

All tenants share the partitions of the intents topic and of the topics after it. The intake
therefore reads past a backlog by parking it in a table, and the drainer admits parked intents only
as fast as the later stages take them.
"""
