"""Sparkplug B: its topics, its payloads, and the sessions that give the payloads their meaning."""
