import threading

from pynetdicom import AE, build_context, evt

from dejascan.adapters.network.dimse_client import prepare_requestor
from dejascan.adapters.network.scp import VERIFICATION


def test_no_reply_is_lost_to_the_background_thread(receiver):
    """Polling as each reply arrives is what that thread does when the timing is unlucky."""
    entity, stop = AE(), threading.Event()
    entity.dimse_timeout = 10
    association = entity.associate(
        "127.0.0.1",
        receiver.port,
        [build_context(VERIFICATION)],
        evt_handlers=[(evt.EVT_CONN_OPEN, prepare_requestor)],
    )

    def poll():
        while not stop.is_set():
            association.dimse.get_msg(block=False)

    threading.Thread(target=poll, daemon=True).start()
    try:
        assert [association.send_c_echo().get("Status") for _ in range(20)] == [0] * 20
    finally:
        stop.set()
    association.release()
