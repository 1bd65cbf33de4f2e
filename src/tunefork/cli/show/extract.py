from rich.console import Console

from tunefork.api.extract import PAGE_FILE, Extracted
from tunefork.cli.show.terminal import visible


def show(result: Extracted, console: Console) -> None:
    for row in result.output or []:
        console.print(visible(row["document"]), style="bold", soft_wrap=True)
        for event in row["events"]:
            arguments = "".join(
                f", {part['role']} {part['id'] if part['id'].startswith('E') else repr(part['text'])}"
                for part in event["arguments"]
            )
            console.print(visible(f"  {event['id']} {event['type']} {event['text']!r}{arguments}"), soft_wrap=True)
    found = f" and {result.entities:,} entit{'y' if result.entities == 1 else 'ies'}" if result.entities else ""
    events, documents = (
        f"{n:,} {name}{'s' * (n != 1)}" for n, name in ((result.events, "event"), (result.documents, "document"))
    )
    console.print(f"Found {events}{found} in {documents}")
    if result.out is not None:
        console.print(f"Wrote them to {result.out}; {PAGE_FILE} there draws them", soft_wrap=True)
