"""Runs mini-swe-agent on a mock model. Usage: write_mini_trajectory.py MODEL_URL FILE"""

import sys
from pathlib import Path

from minisweagent.agents.default import DefaultAgent
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_model import LitellmModel

model_url, output_path = sys.argv[1:]
model = LitellmModel(
    model_name="openai/live",
    model_kwargs={"api_base": model_url, "api_key": "unused"},
    cost_tracking="ignore_errors",
    context_window=100_000,
)
templates = {"system_template": "You use a shell.", "instance_template": "{{task}}"}
DefaultAgent(model, LocalEnvironment(), step_limit=3, output_path=Path(output_path), **templates).run("List it.")
