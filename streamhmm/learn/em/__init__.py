"""Expectation maximisation (EM) for HMMs."""
