"""Checks a run's settings, model and data, so that a mistake shows before any weight is read or compiled."""

from pathlib import Path

from var_jax.data.prompts import Processor
from var_jax.data.record import Records, each
from var_jax.data.scenes import model as scenes_model
from var_jax.data.scenes.suites import LEVELS
from var_jax.errors import located, require
from var_jax.qwen.policy import compute_dtype
from var_jax.sharding import make_mesh
from var_jax.training.cold_start import demonstration
from var_jax.workflows import workdir as files
from var_jax.workflows.settings import SCENES, RunSettings
from var_jax.workflows.sources import open_records, processor_of, require_exists, require_gradable


def preflight(settings: RunSettings, workdir: Path) -> dict[str, Records]:
    """Returns the records of each stage that will run."""
    # Called only for their refusals: too few devices, or an unknown dtype.
    make_mesh(settings.mesh)
    compute_dtype(settings.dtype)
    from_scratch = settings.model == SCENES
    require(
        from_scratch == (settings.pretrain.steps > 0),
        f"--config.pretrain.steps must be above 0 for the model '{SCENES}', and 0 for any other",
    )
    require(settings.pretrain.level in LEVELS, f"--config.pretrain.level must be one of {list(LEVELS)}")
    sources = {name: stage.data for name in ("cold_start", "grpo") if (stage := getattr(settings, name)).steps}
    for name, source in sources.items():
        require(source, f"set --config.{name}.data to a JSON Lines file, or skip it with --config.{name}.steps=0")
    if settings.evaluation.data:
        sources["evaluation"] = settings.evaluation.data
    for source in sources.values():
        require_exists(source)

    if from_scratch:
        processor = Processor(scenes_model.make_tokenizer(), scenes_model.CONFIG.vision, settings.limits)
    else:
        processor = processor_of(files.find_model(settings.model), settings)
    require(
        "grpo" not in sources or "cold_start" in sources or settings.search.plain or processor.tokenizer.has_tags,
        "GRPO with the search needs a cold start or a cold-started model; without one, set --config.search.plain",
    )

    opened = {source: open_records(source, processor, workdir) for source in dict.fromkeys(sources.values())}
    for source in dict.fromkeys(source for name, source in sources.items() if name != "cold_start"):
        require_gradable(opened[source])
    for record in each(opened[sources["cold_start"]]) if "cold_start" in sources else ():
        with located(record.query.name):
            demonstration(record)
    return {name: opened[source] for name, source in sources.items()}
