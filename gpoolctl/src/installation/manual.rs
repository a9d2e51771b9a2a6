//! Man pages and completions, made from the commands' own definitions.

use std::io;

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::{CONFIG, Content};

const SOURCE: &str = concat!("gpool ", env!("CARGO_PKG_VERSION"));

pub fn files() -> io::Result<Vec<(String, Content)>> {
    let mut files = vec![("share/man/man5/gpoold.toml.5".into(), config_page())];
    for (mut command, section) in [(crate::Cli::command(), 1), (gpool_config::Args::command(), 8)] {
        let name = command.get_name().to_owned();
        for (shell, path) in [
            (Shell::Bash, format!("share/bash-completion/completions/{name}")),
            (Shell::Zsh, format!("share/zsh/site-functions/_{name}")),
            (Shell::Fish, format!("share/fish/vendor_completions.d/{name}.fish")),
        ] {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command.clone(), &name, &mut script);
            files.push((path, Content::Data(script)));
        }
        command = command.disable_help_subcommand(true);
        command.build();
        add_pages(&command, section, &mut files)?;
    }
    Ok(files)
}

fn add_pages(
    command: &clap::Command,
    section: u8,
    files: &mut Vec<(String, Content)>,
) -> io::Result<()> {
    let (page, mut roff) =
        (Man::new(command.clone()).section(section.to_string()).source(SOURCE), Vec::new());
    page.render(&mut roff)?;
    files.push((format!("share/man/man{section}/{}", page.get_filename()), Content::Data(roff)));
    let mut shown = command.get_subcommands().filter(|command| !command.is_hide_set());
    shown.try_for_each(|command| add_pages(command, section, files))
}

fn config_page() -> Content {
    let settings = CONFIG.replace('\\', "\\e").replace('-', "\\-");
    let page = format!(
        ".TH gpoold.toml 5 \"\" \"{SOURCE}\"\n.SH NAME\ngpoold.toml \\- the settings of gpool's daemon\n\
         .SH SYNOPSIS\n{}\n.SH DESCRIPTION\n.nf\n{settings}.fi\n.SH SEE ALSO\ngpoold(8), gpoolctl(1)\n",
        gpool_config::DEFAULT_PATH
    );
    Content::Data(page.into())
}
