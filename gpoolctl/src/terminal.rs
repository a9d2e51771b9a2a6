//! The whole terminal, for as long as a view needs it.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::style::{Attribute, Color, Print, ResetColor, SetAttribute, SetForegroundColor};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute, queue};
use signal_hook::consts::{SIGINT, SIGTERM, SIGTSTP};

use crate::render::top::{Line, Tone};

pub struct Terminal {
    is_told_to_end: Arc<AtomicBool>,
    has_colour: bool,
    shown: Option<((u16, u16), Vec<Line>)>,
}

impl Terminal {
    pub fn take() -> io::Result<Self> {
        let is_told_to_end = Arc::<AtomicBool>::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, is_told_to_end.clone())?;
        }
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let terminal = Self { is_told_to_end, has_colour, shown: None };
        enter().map(|()| terminal)
    }

    pub fn is_told_to_end(&self) -> bool {
        self.is_told_to_end.load(Ordering::Relaxed)
    }

    /// Does what Ctrl-Z would, and returns when the shell continues the process.
    pub fn suspend(&mut self) -> io::Result<()> {
        leave()?;
        signal_hook::low_level::raise(SIGTSTP)?;
        self.shown = None;
        enter()
    }

    /// `render` is given the width and the height.
    pub fn draw(&mut self, render: impl FnOnce(usize, usize) -> Vec<Line>) -> io::Result<()> {
        let size =
            terminal::size().ok().filter(|size| size.0 > 0 && size.1 > 0).unwrap_or((80, 24));
        let frame = (size, render(size.0.into(), size.1.into()));
        if self.shown.as_ref() == Some(&frame) {
            return Ok(());
        }
        let mut out = Vec::new();
        for (row, Line { text, tone }) in (0..).zip(&frame.1) {
            queue!(out, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine))?;
            match tone {
                Tone::Heading => queue!(out, SetAttribute(Attribute::Bold))?,
                Tone::Chosen => queue!(out, SetAttribute(Attribute::Reverse))?,
                Tone::Notable if self.has_colour => {
                    queue!(out, SetForegroundColor(Color::DarkYellow))?
                }
                Tone::Notable | Tone::Plain => {}
            }
            queue!(out, Print(text), ResetColor)?;
        }
        self.shown = Some(frame);
        io::stdout().write_all(&out)?;
        io::stdout().flush()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = leave();
    }
}

fn enter() -> io::Result<()> {
    terminal::enable_raw_mode()?;
    execute!(io::stdout(), EnterAlternateScreen, cursor::Hide)
}

fn leave() -> io::Result<()> {
    execute!(io::stdout(), cursor::Show, LeaveAlternateScreen)?;
    terminal::disable_raw_mode()
}
