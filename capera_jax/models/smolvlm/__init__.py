"""SmolVLM2, the default video-language model."""
