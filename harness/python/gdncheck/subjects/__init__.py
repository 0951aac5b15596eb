"""Adapters for other libraries. Each module lists its FUNCTIONS, and is named after its --subject."""
