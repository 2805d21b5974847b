use std::time::Duration;

use forkcast_journal::{Reader, to_directory_name};
use jiff::{Timestamp, tz::TimeZone};

use crate::{
    CliExitCode,
    error::{CommandError, Result},
    project::find_job,
    terminal,
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct LogsArgs {
    #[arg(default_value = "last")]
    job: String,
    /// Keep printing until the job stops
    #[arg(short, long)]
    follow: bool,
    /// Only this run's or twin's events
    #[arg(long, value_name = "RUN | TWIN")]
    run: Option<String>,
}

impl LogsArgs {
    pub fn run_command(self, json: bool) -> Result<CliExitCode> {
        let dir = find_job(&self.job)?;
        let reader = Reader::open(&dir.get_journal_path())?;
        let (spec, zone) = (reader.read_spec()?, TimeZone::system());
        if let Some(name) = &self.run {
            let twins: Vec<&str> = spec.twins.twins.iter().map(|twin| &*twin.name).collect();
            let run_name_parts = name.rsplit_once('-').filter(|(_, number)| number.parse::<u32>().is_ok());
            let is_run_name =
                run_name_parts.is_some_and(|(prefix, _)| twins.iter().any(|twin| to_directory_name(twin) == prefix));
            if !twins.contains(&name.as_str()) && !is_run_name {
                let twins = twins.into_iter().map(String::from).collect();
                return Err(CommandError::UnknownRun { job: spec.id.clone(), name: name.clone(), twins }.into());
            }
        }
        let is_selected = |run| {
            self.run
                .as_ref()
                .is_none_or(|name| spec.format_run_name(run) == *name || *spec.get_twin(run).name == **name)
        };
        let (mut offset, mut events) = (0, Vec::new());
        loop {
            // Check liveness before reading, so that events written just before the job stops are not missed.
            let keep_following = self.follow && dir.is_live();
            let mut print_result = Ok(());
            offset = reader.follow(offset, |_, record| {
                if print_result.is_err() || !record.run.is_none_or(is_selected) {
                } else if json {
                    events.push(record);
                } else if let Some(line) = forkcast_report::describe_event(&spec, &record) {
                    let time = Timestamp::from_millisecond(record.at as i64)
                        .unwrap_or_default()
                        .to_zoned_datetime(zone.clone());
                    print_result = terminal::try_print_stdout(&format!("{}  {line}", time.strftime("%H:%M:%S")));
                }
            })?;
            print_result?;
            if !keep_following {
                return super::print_response(json, &serde_json::json!({"job": spec.id, "events": events}), "");
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}
