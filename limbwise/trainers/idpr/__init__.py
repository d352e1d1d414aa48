"""The stages that train an IDPR model."""
