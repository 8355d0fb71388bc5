"""Submits runs to Slurm, through submitit."""

import dataclasses
import getpass
import importlib.util
import logging
import math
import os
import pickle
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from ssl_cotrain.array_types import PathLike
from ssl_cotrain.comparison.slurm_settings import SlurmSettings, parse_settings
from ssl_cotrain.configuration.loader import flatten_config, unflatten_config
from ssl_cotrain.configuration.user_files import execute_file, list_user_files
from ssl_cotrain.errors import UserError
from ssl_cotrain.pipeline import train
from ssl_cotrain.pipeline.callbacks import Callback
from ssl_cotrain.pipeline.run_plan import RunPlan, plan_run
from ssl_cotrain.pipeline.run_record import check_workdir
from ssl_cotrain.pipeline.runtime import initialize_distributed
from ssl_cotrain.storage.atomic import read_json, write_json
from ssl_cotrain.storage.workdir import RESULT_FILE, lock_directory

if TYPE_CHECKING:
    import submitit

log = logging.getLogger(__name__)

LOG_DIRECTORY = "slurm"
_JOB_FILE = "slurm.json"
_MAX_REQUEUES = 100
_DEFAULT_MAX_ARRAY_SIZE = 1001  # That of slurm.conf.
_UNLIMITED_LOCAL_MINUTES = 365 * 24 * 60  # submitit's local executor requires a limit.


def _import_submitit() -> ModuleType:
    if not importlib.util.find_spec("submitit"):
        raise UserError(
            "--launcher=slurm requires submitit. Install the `slurm` extra: pip install '.[slurm]'"
        )
    return importlib.import_module("submitit")


@dataclasses.dataclass(frozen=True)
class SlurmTask:
    """What a node runs. submitit pickles it, and only the job that it starts reads that.

    Attributes:
        workdir: The run's, as an absolute path.
        start_from: The workdir of the run to warm-start from.
        working_directory: What the config's relative paths start from.
        user_files: The files that define the user's objects in `payload`.
        payload: The config's values and the callbacks, to unpickle after those files have run.
    """

    workdir: Path
    start_from: Path | None
    working_directory: Path
    user_files: Sequence[str]
    payload: bytes

    def __call__(self) -> None:
        logging.getLogger("ssl_cotrain").setLevel(logging.INFO)
        logging.getLogger("ssl_cotrain").addHandler(logging.StreamHandler())
        os.chdir(self.working_directory)
        if _import_submitit().JobEnvironment().num_tasks > 1:
            initialize_distributed()
        for file in self.user_files:
            execute_file(Path(file))
        values, callbacks = pickle.loads(self.payload)
        plan = plan_run(unflatten_config(values), self.start_from, workdirs=[self.workdir])
        train.execute_run(plan, self.workdir, callbacks=callbacks)

    def checkpoint(self) -> "submitit.helpers.DelayedSubmission":
        """submitit's hook for a requeue. The task is unchanged, since it resumes from `workdir`."""
        return _import_submitit().helpers.DelayedSubmission(self)


def _is_queued(job_id: str, cluster: str, slurm_clusters: str | None) -> bool:
    if cluster == "local":  # Its ids are those of processes.
        return subprocess.run(["ps", "-p", job_id], capture_output=True).returncode == 0
    # Not sacct, which has no data on a cluster without accounting.
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    if slurm_clusters:
        command.append(f"--clusters={slurm_clusters}")
    try:
        return job_id in subprocess.check_output(command, text=True).split()
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(f"Cannot query whether job {job_id} is queued: {error}") from error


def find_queued_job(workdir: Path) -> str | None:
    """Returns the id of the pending or running job of this workdir, if there is one."""
    if not (workdir / _JOB_FILE).exists():
        return None
    job = read_json(workdir / _JOB_FILE)
    return job["id"] if _is_queued(job["id"], job["cluster"], job.get("clusters")) else None


def describe_last_failure(workdir: Path) -> str | None:
    """Returns the last logged line of the job, if any, that left this workdir unfinished."""
    if not (workdir / _JOB_FILE).exists():
        return None
    job = read_json(workdir / _JOB_FILE)
    log_path = Path(job["log"])
    lines = log_path.read_text(errors="replace").splitlines() if log_path.exists() else []
    return (
        f"job {job['id']} ended with no result: {lines[-1] if lines else 'no message'} ({log_path})"
    )


def prepare_task(plan: RunPlan, workdir: Path, callbacks: Sequence[Callback] = ()) -> SlurmTask:
    """Fills the cache, so that a node needs no network, and initializes the workdir.

    Args:
        plan: The run.
        workdir: Where its files go.
        callbacks: To call on the node after each round.

    Returns:
        The task, for `submit_tasks`.
    """
    _import_submitit()
    train.initialize_workdir(plan, workdir)
    train.fill_cache(plan)
    cloudpickle = importlib.import_module("cloudpickle")  # A dependency of submitit.
    payload = cloudpickle.dumps((flatten_config(plan.requested_config), tuple(callbacks)))
    return SlurmTask(workdir.absolute(), plan.start_from, Path.cwd(), list_user_files(), payload)


def _get_max_array_size() -> int:
    try:
        text = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True).stdout
    except OSError:
        return _DEFAULT_MAX_ARRAY_SIZE
    limits = re.findall(r"\b(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", text)
    return max(min(map(int, limits), default=_DEFAULT_MAX_ARRAY_SIZE), 1)  # 0 disables arrays.


def _split_into_arrays(task_count: int, settings: SlurmSettings) -> tuple[int, int]:
    """Returns the size of each job array, and how many of its tasks may run at once."""
    array_size = min(task_count, _get_max_array_size())
    array_count = math.ceil(task_count / array_size)
    return array_size, max(settings.max_parallel_tasks // array_count, 1)


def _create_slurm_executor(
    log_directory: Path, settings: SlurmSettings, parallel_tasks: int
) -> "submitit.SlurmExecutor":
    # `affinity` makes the constructor require `srun`, which a dry run must not.
    members = {"affinity": classmethod(lambda _: 1)}
    executor_class = type("SlurmExecutor", (_import_submitit().SlurmExecutor,), members)
    executor = executor_class(log_directory, max_num_timeout=_MAX_REQUEUES)
    executor.update_parameters(
        job_name="ssl-cotrain",
        time=settings.time_minutes,
        array_parallelism=parallel_tasks,
        setup=list(settings.setup_lines) or None,
        # Spelled as submitit's own parameters, so that they replace its defaults.
        additional_parameters={k.replace("-", "_"): v for k, v in settings.sbatch_options.items()},
    )
    return executor


def format_script(task_count: int, log_directory: Path, settings: SlurmSettings) -> str:
    """Returns the sbatch script that `submit_tasks` would submit first, and writes nothing."""
    array_size, parallel_tasks = _split_into_arrays(task_count, settings)
    executor = _create_slurm_executor(log_directory, settings, parallel_tasks)
    if array_size > 1:
        executor.parameters["map_count"] = array_size
    # submitit has no public way to get the script without submitting it.
    return executor._make_submission_file_text(executor._submitit_command_str, uid="")


def _create_executor(
    log_directory: Path, settings: SlurmSettings, parallel_tasks: int
) -> "submitit.Executor":
    if settings.cluster == "local":
        executor = _import_submitit().LocalExecutor(log_directory, max_num_timeout=_MAX_REQUEUES)
        executor.update_parameters(
            timeout_min=settings.time_minutes or _UNLIMITED_LOCAL_MINUTES,
            setup=list(settings.setup_lines),
        )
        return executor
    if not shutil.which("srun"):
        raise UserError("Slurm's commands are not on the PATH. Run this on a cluster's login node.")
    return _create_slurm_executor(log_directory, settings, parallel_tasks)


def submit_tasks(
    tasks: Sequence[SlurmTask], log_directory: Path, settings: SlurmSettings
) -> dict[Path, str]:
    """Submits tasks in as few job arrays as the cluster allows, and records each job in its workdir.

    Args:
        tasks: From `prepare_task`, each with a workdir of its own.
        log_directory: Receives the scripts and the logs.
        settings: From `parse_settings`.

    Returns:
        The job ids by absolute workdir.
    """
    array_size, parallel_tasks = _split_into_arrays(len(tasks), settings)
    executor = _create_executor(log_directory, settings, parallel_tasks)
    job_ids = {}
    for start in range(0, len(tasks), array_size):
        array_tasks = tasks[start : start + array_size]
        try:
            jobs = executor.submit_array(array_tasks)
        except _import_submitit().core.utils.FailedJobError as error:
            raise UserError(f"Slurm rejected {len(tasks) - start} jobs: {error}") from error
        for task, job in zip(array_tasks, jobs, strict=True):
            record = {
                "id": job.job_id,
                "cluster": settings.cluster,
                "clusters": settings.sbatch_options.get("clusters"),
                "log": str(job.paths.stderr),
            }
            write_json(task.workdir / _JOB_FILE, record)
            job_ids[task.workdir] = job.job_id
    return job_ids


def submit_training(
    config: ConfigDict,
    workdir: PathLike | None,
    start_from: PathLike | None,
    name: str,
    *,
    settings: Mapping[str, object],
    dry_run: bool = False,
) -> str:
    """Submits one run, unless it is finished or queued.

    Args:
        config: As for `train`.
        workdir: As for `train`.
        start_from: As for `train`.
        name: As for `train`.
        settings: The `--slurm.KEY` values.
        dry_run: Write and submit nothing.

    Returns:
        Text for the user: the result, the job's status, or the script of a dry run.
    """
    slurm_settings = parse_settings(settings)
    plan, path = train.plan_in_workdir(config, workdir, start_from, name)
    if dry_run:
        return format_script(1, path / LOG_DIRECTORY, slurm_settings)
    if (path / RESULT_FILE).exists() or not plan.is_trainable:
        return str(train.execute_run(plan, path))  # Neither case trains.
    check_workdir(plan, path)
    if job_id := find_queued_job(path):
        return f"{path} is queued or running as job {job_id}."
    if failure := describe_last_failure(path):
        log.warning("The previous %s", failure)
    with lock_directory(path):
        task = prepare_task(plan, path)
    # After the lock is released, since the job may start at once.
    job_id = submit_tasks([task], path / LOG_DIRECTORY, slurm_settings)[task.workdir]
    return f"Submitted {path} as job {job_id}. Repeat the command for its status or its result."
