use std::env;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use gpool_api::quantity::Share;
use gpool_api::v1::{self, change_job_request::Change};

use crate::args::Format;
use crate::client::Client;
use crate::render::{self, top::View};
use crate::terminal::Terminal;

const PERIOD: Duration = Duration::from_secs(1);
/// The keys are dead while the daemon is being asked.
const PATIENCE: Duration = Duration::from_secs(2);
/// What + and - change a share by.
const STEP: f64 = 0.05;

#[derive(clap::Args)]
pub struct Args {
    /// Print the view once, as it does when there is no terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    format: Format,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let client = Client::from_env();
    let mut view =
        View { status: client.status_with_history()?, is_ascii: !has_utf8(), ..View::default() };
    let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    if args.once
        || args.format.json
        || !has_terminal
        || env::var("TERM").is_ok_and(|it| it == "dumb")
    {
        return args.format.print(&view.status, |_| view.once());
    }

    let (client, mut terminal, mut asked_at) =
        (client.waiting(PATIENCE), Terminal::take()?, Instant::now());
    while !terminal.is_told_to_end() {
        if asked_at.elapsed() >= PERIOD {
            refresh(&client, &mut view);
            asked_at = Instant::now();
        }
        if view.chosen.is_none() {
            view.step(0);
        }
        terminal.draw(|width, height| view.screen(width, height))?;
        let Some(Event::Key(key)) = event::poll(PERIOD / 5)?.then(event::read).transpose()? else {
            continue;
        };
        match (key.modifiers.contains(KeyModifiers::CONTROL), key.code) {
            (true, KeyCode::Char('c')) => break,
            (true, KeyCode::Char('z')) => terminal.suspend()?,
            (true, _) => {}
            (_, KeyCode::Char('q')) if view.typed.is_none() => break,
            (_, code) => press(&client, &mut view, code),
        }
    }
    Ok(())
}

fn refresh(client: &Client, view: &mut View) {
    match client.status_with_history() {
        Ok(status) => (view.status, view.trouble) = (status, None),
        Err(error) => view.trouble = Some(format!("These figures are old: {error}")),
    }
}

/// A key acts on the job that was chosen, and never on another that has taken its row.
fn press(client: &Client, view: &mut View, key: KeyCode) {
    let (job, typed) = (view.chosen_job().cloned(), view.typed.take());
    view.message.clear();
    match (key, typed, job) {
        (KeyCode::Enter, Some(text), Some(job)) => match text.parse::<Share>() {
            Ok(share) => change(client, view, &job, Change::Share(share.fraction())),
            Err(why) => view.message = format!("{text:?}: {why}"),
        },
        (KeyCode::Char(more), Some(text), _) => view.typed = Some(format!("{text}{more}")),
        (KeyCode::Backspace, Some(mut text), _) => {
            text.pop();
            view.typed = Some(text);
        }
        (_, Some(_), _) => {}
        (KeyCode::Up | KeyCode::Char('k'), ..) => view.step(-1),
        (KeyCode::Down | KeyCode::Char('j'), ..) => view.step(1),
        (KeyCode::PageUp, ..) => view.step(-10),
        (KeyCode::PageDown, ..) => view.step(10),
        (KeyCode::Char(_), _, None) => view.message = "Choose a job first, with j or k.".into(),
        (KeyCode::Char('s'), ..) => view.typed = Some(String::new()),
        (KeyCode::Char(sign @ ('+' | '=' | '-')), _, Some(job)) => {
            let now = job.stated_share.unwrap_or(job.share);
            let share = match sign {
                '-' => (((now / STEP - 1e-6).ceil() - 1.0) * STEP).max(0.01).min(now),
                _ => (((now / STEP + 1e-6).floor() + 1.0) * STEP).min(1.0),
            };
            change(client, view, &job, Change::Share(share));
        }
        (KeyCode::Char('p'), _, Some(job)) => {
            change(client, view, &job, Change::Paused(!job.paused))
        }
        (KeyCode::Char('w'), _, Some(job)) => {
            view.message =
                client.why(&job.id).map_or_else(|it| it.to_string(), |it| render::why(&it));
        }
        _ => {}
    }
}

fn change(client: &Client, view: &mut View, job: &v1::Job, change: Change) {
    view.message = match client.change_job(&job.id, change.clone()) {
        Ok(response) => render::change(&job.id, change, &response.gpus),
        Err(error) => error.to_string(),
    };
    refresh(client, view);
}

fn has_utf8() -> bool {
    let mut settings =
        ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().filter_map(|name| env::var(name).ok());
    settings
        .find(|it| !it.is_empty())
        .is_some_and(|it| it.to_lowercase().replace('-', "").contains("utf8"))
}
