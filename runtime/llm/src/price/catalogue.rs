//! The price list: the copy that is built in, or a newer one that the user downloaded.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Duration,
};

use forkcast_core::{Durability, ErrorCode, get_user_config_directory, write_atomically};
use genai_prices::Calculator;
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{endpoint::read_body, error_builder::format_root_cause, http_client::is_loopback_url};

/// The address at which the genai-prices project publishes its current list.
pub const PRICE_LIST_URL: &str = genai_prices::REMOTE_DATA_URL;
/// The last day on which a rate in the built-in list took effect before its release. The list itself has no date.
const BUNDLED_DATE: Date = Date::constant(2027, 1, 7);
/// A list that is older than this is reported as stale.
const MAX_AGE_DAYS: i32 = 60;
const MAX_LIST_BYTES: usize = 32 << 20;
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(60);

static CURRENT: LazyLock<PriceCatalogue> = LazyLock::new(|| {
    let bundled = PriceCatalogue { downloaded: None, date: BUNDLED_DATE, load_error: None };
    match get_list_path().and_then(|path| load_downloaded_list(&path)) {
        Ok(Some(downloaded)) => downloaded,
        Ok(None) | Err(PriceListError::NoConfigDirectory) => bundled,
        Err(error) => PriceCatalogue { load_error: Some(error), ..bundled },
    }
});

static BUNDLED_CALCULATOR: LazyLock<&Calculator> = LazyLock::new(|| {
    let calculator = Calculator::bundled();
    release_free_memory();
    calculator
});

/// Why a price list cannot be downloaded, stored or read.
#[derive(Debug, thiserror::Error)]
pub enum PriceListError {
    /// The request failed, or its status is not a success.
    #[error("cannot download the price list: {cause}. The list in use is unchanged")]
    Download { cause: String },
    /// The data is not in the format of genai-prices.
    #[error("{origin} is not a price list of the genai-prices project: {cause}")]
    InvalidData { origin: String, cause: String },
    /// The stored list cannot be read or written.
    #[error("cannot access {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    /// Neither variable names a directory.
    #[error("there is no directory for the price list: set HOME or XDG_CONFIG_HOME")]
    NoConfigDirectory,
}

impl ErrorCode for PriceListError {
    fn error_code(&self) -> &'static str {
        "price_list_unavailable"
    }
}

/// The prices of hosted models.
pub struct PriceCatalogue {
    downloaded: Option<Calculator>,
    /// The day on which the list was current.
    pub date: Date,
    /// Why the downloaded list is not in use.
    load_error: Option<PriceListError>,
}

/// The stored form of a downloaded list.
#[derive(Serialize, Deserialize)]
struct StoredPriceList<'a> {
    date: Date,
    #[serde(borrow)]
    providers: &'a RawValue,
}

impl PriceCatalogue {
    /// Returns the newer of the built-in list and the downloaded one, as they were at the first call.
    pub fn get_current_catalogue() -> &'static Self {
        &CURRENT
    }

    /// Decodes the current list now, and not for the first model that it has to price.
    pub fn preload_prices() {
        CURRENT.get_calculator();
    }

    /// Whether this list was downloaded, and is not the built-in one.
    pub fn is_downloaded(&self) -> bool {
        self.downloaded.is_some()
    }

    /// Returns a warning if this list is stale, or if the downloaded one is unreadable.
    pub fn build_warning(&self) -> Option<String> {
        let age_days = (get_current_date() - self.date).get_days();
        let problem = match &self.load_error {
            Some(error) => format!("{error}. The built-in price list of {} is used", self.date),
            None if age_days > MAX_AGE_DAYS => format!("the price list of {} is {age_days} days old", self.date),
            None => return None,
        };
        Some(format!("{problem}; `forkcast prices --refresh` downloads the current one"))
    }

    /// Downloads the list at `url` and stores it for later processes. An invalid list replaces nothing.
    pub async fn download_list(url: &str) -> Result<(), PriceListError> {
        let path = get_list_path()?;
        let body = fetch_list(url)
            .await
            .map_err(|error| PriceListError::Download { cause: format_root_cause(&error.without_url()) })?;
        let origin = "the response";
        let providers = serde_json::from_slice(&body).map_err(|error| build_data_error(origin, error))?;
        let list = StoredPriceList { date: get_current_date(), providers };
        list.decode_prices(origin)?;
        let contents = serde_json::to_vec(&list).expect("it has only string keys");
        let write_list = || {
            fs::create_dir_all(path.parent().expect("the path has a directory"))?;
            write_atomically(&path, &contents, Durability::PowerLoss)
        };
        write_list().map_err(|cause| PriceListError::Io { path: path.clone(), cause })
    }

    pub(super) fn get_calculator(&self) -> &Calculator {
        self.downloaded.as_ref().unwrap_or_else(|| *BUNDLED_CALCULATOR)
    }
}

impl StoredPriceList<'_> {
    fn decode_prices(&self, origin: &str) -> Result<Calculator, PriceListError> {
        let calculator =
            Calculator::from_json(self.providers.get()).map_err(|error| build_data_error(origin, error))?;
        if calculator.providers().flat_map(|provider| provider.models()).next().is_none() {
            return Err(build_data_error(origin, "it has no models"));
        }
        release_free_memory();
        Ok(calculator)
    }
}

/// Returns `None` if there is no file at `path`, or if the built-in list is newer.
fn load_downloaded_list(path: &Path) -> Result<Option<PriceCatalogue>, PriceListError> {
    let contents = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        result => result.map_err(|cause| PriceListError::Io { path: path.into(), cause })?,
    };
    let origin = path.display().to_string();
    let list: StoredPriceList = serde_json::from_slice(&contents).map_err(|error| build_data_error(&origin, error))?;
    if list.date < BUNDLED_DATE {
        return Ok(None);
    }
    Ok(Some(PriceCatalogue { downloaded: Some(list.decode_prices(&origin)?), date: list.date, load_error: None }))
}

async fn fetch_list(url: &str) -> reqwest::Result<Vec<u8>> {
    let mut builder = reqwest::Client::builder().user_agent(genai_prices::USER_AGENT).timeout(DOWNLOAD_TIMEOUT);
    if is_loopback_url(url) {
        builder = builder.no_proxy();
    }
    let mut response = builder.build()?.get(url).send().await?.error_for_status()?;
    read_body(&mut response, MAX_LIST_BYTES).await
}

/// Decoding a list frees over 10 MB below the memory that it keeps, which glibc would not return to the system.
fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

fn get_list_path() -> Result<PathBuf, PriceListError> {
    Ok(get_user_config_directory().ok_or(PriceListError::NoConfigDirectory)?.join("prices.json"))
}

fn get_current_date() -> Date {
    TimeZone::UTC.to_datetime(Timestamp::now()).date()
}

fn build_data_error(origin: &str, cause: impl ToString) -> PriceListError {
    PriceListError::InvalidData { origin: origin.into(), cause: cause.to_string() }
}

#[cfg(test)]
mod tests {
    #[test]
    fn bundled_date_belongs_to_the_library_version() {
        assert_eq!(genai_prices::USER_AGENT, "genai-prices-rust/0.4.3", "update BUNDLED_DATE and this version");
    }
}
