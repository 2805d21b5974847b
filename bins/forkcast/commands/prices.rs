use forkcast_config::Settings;
use forkcast_core::{PriceTier, Text};
use forkcast_llm::{PRICE_LIST_URL, PriceCatalogue};
use forkcast_pipeline::ModelInfo;
use serde::Serialize;
use serde_json::json;

use crate::{CliExitCode, error::Result, project::get_project_directory, terminal};

#[derive(clap::Args)]
pub struct PricesArgs {
    /// Models to show, as provider/model [default: the model in forkcast.toml]
    #[arg(value_name = "MODEL")]
    models: Vec<Text>,
    /// Download the current price list first
    #[arg(long)]
    refresh: bool,
    /// Where --refresh downloads the list from
    #[arg(long, env = "FORKCAST_PRICES_URL", hide_env_values = true, default_value = PRICE_LIST_URL)]
    url: String,
}

/// One model's entry in the command's output.
#[derive(Serialize)]
struct ModelPrice {
    model: Text,
    /// `None` if the price is unknown.
    tiers: Option<Vec<PriceTier>>,
    note: Option<String>,
}

impl PricesArgs {
    pub async fn run_command(mut self, json: bool) -> Result<CliExitCode> {
        let settings = Settings::load_project(&get_project_directory()?)?;
        if self.refresh {
            PriceCatalogue::download_list(&self.url).await?;
        }
        if self.models.is_empty() {
            self.models.extend(settings.defaults.model.clone());
        }
        let prices: Vec<ModelPrice> = self.models.iter().map(|model| find_model_price(model, &settings)).collect();
        let catalogue = PriceCatalogue::get_current_catalogue();
        let warning = catalogue.build_warning();
        let mut lines = vec![format!("Price list: {}", describe_catalogue(catalogue))];
        if !prices.is_empty() {
            lines.push(render_table(&prices));
        }
        lines.extend(
            prices.iter().filter_map(|price| price.note.as_ref()).chain(&warning).map(|note| format!("note: {note}")),
        );
        let value = json!({"date": catalogue.date, "downloaded": catalogue.is_downloaded(), "warning": warning, "models": prices});
        super::print_response(json, &value, &lines.join("\n"))
    }
}

/// Returns the date and origin of `catalogue`.
pub(super) fn describe_catalogue(catalogue: &PriceCatalogue) -> String {
    format!("{}, {}", catalogue.date, if catalogue.is_downloaded() { "downloaded" } else { "built in" })
}

fn find_model_price(model: &Text, settings: &Settings) -> ModelPrice {
    let info = ModelInfo::new(model, settings, None);
    let tiers = info.facts.list_price_tiers();
    ModelPrice { model: model.clone(), note: info.build_price_note().filter(|_| tiers.is_none()), tiers }
}

fn render_table(prices: &[ModelPrice]) -> String {
    let mut table =
        terminal::create_table(["model", "from input tokens", "input, $ per million", "output, $ per million"]);
    for price in prices {
        if price.tiers.is_none() {
            table.add_row([&*price.model, "", "unknown", "unknown"]);
        }
        for tier in price.tiers.iter().flatten() {
            let threshold = terminal::format_thousands(tier.min_input_tokens);
            table.add_row([price.model.to_string(), threshold, tier.input.to_string(), tier.output.to_string()]);
        }
    }
    table.trim_fmt()
}
