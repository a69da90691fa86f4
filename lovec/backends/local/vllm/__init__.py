"""vLLM in this process, and the plugin through which it gives a model's middle layers."""

ARCHITECTURE = "LovecStatesModel"


def register() -> None:
    """Tell vLLM of `StatesModel`. Each of its processes calls this, through an entry point."""
    from vllm import ModelRegistry

    ModelRegistry.register_model(ARCHITECTURE, f"{__name__}.states:StatesModel")
