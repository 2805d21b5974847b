"""Prints each provider/model argument that genai-prices marks as deprecated, or whose LiteLLM retirement date has passed."""

import datetime
import importlib.metadata
import json
import sys

from genai_prices import Usage, calc_price

PRICE_LIST_PROVIDERS = {"bedrock": "aws", "gemini": "google", "vertex": "google"}
LITELLM_PREFIXES = {"anthropic": "", "openai": "", "bedrock": "", "vertex": "vertex_ai/"}


def main() -> None:
    # Importing litellm would download this file.
    path = importlib.metadata.distribution("litellm").locate_file("litellm/model_prices_and_context_window_backup.json")
    litellm_models = json.loads(path.read_text())
    today = datetime.datetime.now(datetime.UTC).date().isoformat()
    for model_id in sys.argv[1:]:
        provider, name = model_id.split("/", 1)
        price = calc_price(Usage(input_tokens=1), name, provider_id=PRICE_LIST_PROVIDERS.get(provider, provider))
        entry = litellm_models.get(LITELLM_PREFIXES.get(provider, f"{provider}/") + name, {})
        if price.model.deprecated or entry.get("deprecation_date", "9999") <= today:
            print(model_id)


if __name__ == "__main__":
    main()
