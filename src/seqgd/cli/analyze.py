"""The command `seqgd analyze` says what the theory predicts."""

from seqgd.cli.options import Files, Json, with_reading, with_settings
from seqgd.cli.output import progress, show
from seqgd.data.files.options import ReadOptions
from seqgd.settings import Settings


@with_reading()
@with_settings("analyze")
def analyze(files: Files, json: Json = False, *, settings: Settings, reading: ReadOptions) -> None:
    """Say what the theory predicts for these tasks, without training."""
    from seqgd.training.diagnose import analysis_of
    from seqgd.training.inputs import open_files

    with progress("Analysing", estimate=False):
        analysis = analysis_of(open_files(files, reading), settings)
    show(json, analysis.to_dict, analysis._text)
