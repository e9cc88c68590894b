"""The intent service: admits agents' intents, and reports the outcomes of their actions."""
