from hypothesis import given
from hypothesis import strategies as st

from commval_workloads.control.wire import Decoder, encode

MESSAGES = st.lists(st.fixed_dictionaries({"text": st.text()}), max_size=4)


@given(st.lists(MESSAGES, min_size=1, max_size=4), st.randoms())
def test_messages_survive_being_cut_and_mixed_as_mpirun_does(sent, rng):
    streams = {rank: b"".join(map(encode, messages)) for rank, messages in enumerate(sent)}
    output = b"a login banner\n"
    while ready := [rank for rank, stream in streams.items() if stream]:
        rank, cut = rng.choice(ready), rng.randint(1, 60)
        piece, streams[rank] = streams[rank][:cut], streams[rank][cut:]
        output += b"".join(b"[1,%d]<stdout>:%s" % (rank, line) for line in piece.splitlines(True))
    decoder = Decoder()
    banner, *heard = (
        item for at in range(0, len(output), 7) for item in decoder.feed(output[at : at + 7])
    )
    assert banner == b"a login banner"
    for rank, messages in enumerate(sent):
        assert [message for sender, message in heard if sender == rank] == messages


def test_a_damaged_message_costs_only_itself():
    tag = b"[1,0]<stdout>:"
    output = tag + encode({"n": 1})[:9] + tag + encode({"n": 2}) + tag + b"!AAAA;\n"
    assert list(Decoder().feed(output)) == [(0, {"n": 2})]
