"""Mechanisms that several operators share. No operator is defined here."""
