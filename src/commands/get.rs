//! `switchyard get`: list objects.

use serde_json::Value;

use crate::client::output::{as_list, print, remark};
use crate::client::target::Selection;
use crate::client::{ClientArgs, Output, table};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    client: ClientArgs,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let Args { selection, client } = args;
    if client.output != Output::Text {
        return print_objects(&selection, &client).await;
    }
    let tables: Vec<_> = (selection.fetch(&client.client(), &client).await?.iter())
        .filter(|(_, objects)| !objects.is_empty())
        .map(|(kind, objects)| table::of_objects(kind, objects, selection.all_namespaces))
        .collect();
    if tables.is_empty() {
        remark(selection.nothing_found(&client));
    }
    print(&tables.join("\n\n"))
}

/// Prints one named object as it is, and any other selection as a `List`.
pub(super) async fn print_objects(selection: &Selection, args: &ClientArgs) -> anyhow::Result<()> {
    let found = selection.fetch(&args.client(), args).await?;
    let mut objects: Vec<Value> = found.into_iter().flat_map(|(_, objects)| objects).collect();
    let document = match &mut objects[..] {
        [object] if selection.is_one_object() => object.take(),
        _ => as_list(objects),
    };
    args.output.print(&document, |_| String::new())
}
