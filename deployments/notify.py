"""Create an automation that posts refusals, stale data and degradation to a webhook.

    python deployments/notify.py URL

It uses the server that Prefect is configured for, covers all specs, and replaces its earlier self.
"""

import sys

from prefect.automations import Automation
from prefect.blocks.notifications import CustomWebhookNotificationBlock
from prefect.client.orchestration import get_client
from prefect.events.actions import SendNotification
from prefect.events.schemas.automations import EventTrigger

NAME = "foldloom-alerts"
EVENT_NAMES = {"foldloom.model.refused", "foldloom.data.stale", "foldloom.model.degraded"}


def create_automation(url: str) -> None:
    """Store `url` in a block, and notify that block of each event in `EVENT_NAMES`."""
    # Slack, Mattermost and Google Chat accept this body.
    webhook = CustomWebhookNotificationBlock(
        name=NAME, url=url, json_data={"text": "{{subject}}\n{{body}}"}
    )
    notification = SendNotification(
        block_document_id=webhook.save(NAME, overwrite=True),
        subject="{{ event.payload.spec }}: {{ event.event }}",
        body="{{ event.payload.message }}",
    )
    with get_client(sync_client=True) as client:
        for automation in client.read_automations_by_name(NAME):
            client.delete_automation(automation.id)
    trigger = EventTrigger(expect=EVENT_NAMES)
    Automation(name=NAME, trigger=trigger, actions=[notification]).create()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: python deployments/notify.py URL")
    create_automation(sys.argv[1])
