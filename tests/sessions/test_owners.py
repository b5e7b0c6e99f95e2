from django_redisops.sessions import owners


def test_a_process_keeps_only_the_sessions_that_it_saw_lately(monkeypatch, configure):
    configure()
    for second in range(10 * owners.TRUST_SECONDS):
        monkeypatch.setattr(owners, "monotonic", lambda now=second: now)
        owners.remember(f"once-{second}", "1")
        assert second == 0 or owners.remembered("regular") == "2"
        owners.remember("regular", "2")
    assert len(owners._owners()) <= 2 * owners.TRUST_SECONDS + 1
