"""An engine with the web API and the event counters, and without a broker."""

from streamhmm.daemon.web.api import WebApi
from streamhmm.engine.engine import Engine
from streamhmm.engine.results import ProcessResult
from streamhmm.engine.spec.pipeline import EngineSpec
from streamhmm.inputs.message import Message
from streamhmm.monitoring.event_counters import EventCounters

START_TIME = 1_800_000_000.0


class WebHarness:
    def __init__(self, config):
        self.engine = Engine()
        self.counters = EventCounters()
        self._time = START_TIME
        self.restart_api()
        self.configure(config)

    def restart_api(self):
        """Discard the recent results, as a restart of the daemon does."""
        self.api = WebApi(lambda: self.engine, self.counters, get_readiness_errors=list)

    def configure(self, config):
        self.engine.configure(EngineSpec.model_validate(config))
        self.api.recent_results.record_result(ProcessResult())

    def process_readings(self, readings, seconds=None):
        """Process (stream, payload) pairs `seconds` after START_TIME, by default 1 s later."""
        self._time = self._time + 1 if seconds is None else START_TIME + seconds
        messages = [
            Message(time=self._time, topic=f"in/{stream}", payload=str(payload).encode())
            for stream, payload in readings
        ]
        result = self.engine.process(messages)
        self.counters.record_result(result)
        self.api.recent_results.record_result(result)
