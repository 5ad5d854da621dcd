"""The command that prints a resolved config: `config`."""

import json

import click

from capera_jax.cli import options
from capera_jax.errors import refuse_if


@click.command("config", epilog="Example: capera config --config=dnc --config.train.epochs=10")
@click.option("--config", help="A Python file, or the name of a packaged config.")
@click.option("--workdir", help="With --config, a run's folder, to see how it would resume.")
@click.option("--model", help="A workdir or an export, in place of --config.")
@options.text_or("json")
@options.overrides
def show_config(
    config: str | None,
    workdir: str | None,
    model: str | None,
    format: str,
    overrides: dict[str, str],
) -> None:
    """Prints a resolved config, without training."""
    from capera_jax.config.config_files import is_config
    from capera_jax.inference.config_listing import ConfigListing
    from capera_jax.parallel.devices import use_cpu_only

    refuse_if(config and model, "Give --config or --model, and not both.")
    refuse_if(model and workdir, "--workdir goes with --config. Give --model alone.")
    if model and is_config(model):
        config, model = model, None
    use_cpu_only()
    if config:
        from capera_jax.training.preview import preview

        listing = preview(config, overrides, workdir)
    elif stored := model or workdir:
        listing = ConfigListing.of_model(stored, overrides)
    else:
        raise click.UsageError("Give --config, or --model for a workdir or an export.")
    print(json.dumps(listing.as_dict()) if format == "json" else listing)
