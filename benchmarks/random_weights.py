"""Fills a PyTorch model with random weights that keep its activations near unit scale."""

import torch


def randomise(model: torch.nn.Module) -> torch.nn.Module:
    """Puts random values in every tensor, so that no zero or one can hide a misplaced tensor."""
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        noise = torch.randn(tensor.shape, generator=generator)
        if tensor.ndim == 1:
            is_scale = name.endswith(("weight", "running_var"))
            tensor.copy_((0.1 * noise).exp() if is_scale else 0.1 * noise)
        elif name.endswith("weight"):
            tensor.copy_(noise * tensor[0].numel() ** -0.5)
        else:
            tensor.copy_(0.5 * noise)
    return model.eval().requires_grad_(False)
