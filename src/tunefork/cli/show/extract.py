from rich.console import Console

from tunefork.api.extract import PAGE_FILE, Extracted
from tunefork.runtime.errors import counted, visible


def show(result: Extracted, console: Console) -> None:
    for row in result.output or []:
        console.print(visible(row["document"]), style="bold", soft_wrap=True)
        for event in row["events"]:
            arguments = "".join(
                f", {part['role']} {part['id'] if part['id'].startswith('E') else repr(part['text'])}"
                for part in event["arguments"]
            )
            console.print(visible(f"  {event['id']} {event['type']} {event['text']!r}{arguments}"), soft_wrap=True)
    found = f" and {counted(result.entities, 'entity', 'entities')}" if result.entities else ""
    console.print(f"Found {counted(result.events, 'event')}{found} in {counted(result.documents, 'document')}")
    if result.out is not None:
        console.print(f"Wrote them to {result.out}; {PAGE_FILE} there draws them", soft_wrap=True)
