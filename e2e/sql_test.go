package e2e

import (
	"fmt"
	"slices"
	"testing"

	"msgctl/internal/testenv"
)

func TestFailingStatementUndoesOnlyItself(t *testing.T) {
	t.Parallel()
	p := newInboxProject(t)
	p.exec(`ALTER TABLE effects ADD tx xid8 DEFAULT pg_current_xact_id();
		CREATE FUNCTION act(n int, attempt int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO effects VALUES (n);
			IF n % 10 = 0 AND attempt = 1 THEN RAISE 'after the write'; END IF;
			IF n = 77 THEN RAISE 'never' USING ERRCODE = 'MC001'; END IF;
		END $$`)
	p.seed("async", 1, 200)
	contains(t, p.ok("consume", "async", "--until-empty", "--fetch-size=50", "--sql=SELECT act((@payload->>'n')::int, @attempt)").all(), "handled=199 forwarded=0 retried=20 failed=1")
	equal(t, "effects", p.effectCount(), 199)
	equal(t, "distinct effects", p.number("SELECT count(DISTINCT effect) FROM effects"), 199)
	equal(t, "entries", p.entries(), 199)
	if n := p.number("SELECT count(DISTINCT tx::text) FROM effects"); n > 40 {
		t.Fatalf("%d transactions, so failures broke their batches up", n)
	}
}

func TestDeadlockRerunsTheBatchSingly(t *testing.T) {
	t.Parallel()
	p := newInboxProject(t)
	p.exec(`CREATE SEQUENCE turns;
		CREATE FUNCTION act(n int) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO effects VALUES (n);
			IF n = 15 AND nextval('turns') = 1 THEN RAISE deadlock_detected; END IF;
		END $$`)
	p.seed("async", 1, 20)
	contains(t, p.ok("consume", "async", "--until-empty", "--fetch-size=10", "--sql=SELECT act((@payload->>'n')::int)").all(), "handled=20 forwarded=0 retried=0")
	equal(t, "effects", p.effectCount(), 20)
}

func TestFailedCommitFailsOnlyItsOwnMessage(t *testing.T) {
	t.Parallel()
	p := newInboxProject(t)
	p.exec(`ALTER TABLE effects ADD UNIQUE (effect) DEFERRABLE INITIALLY DEFERRED; INSERT INTO effects VALUES ('5')`)
	p.seed("async", 1, 20)
	contains(t, p.ok("consume", "async", "--until-empty", "--fetch-size=10", "--sql=INSERT INTO effects VALUES (@payload->>'n')").all(), "handled=19 forwarded=0 retried=2 failed=1")
	equal(t, "effects", p.effectCount(), 20)
	contains(t, p.failures()[0]["error"].(string), "23505")
}

func TestNothingThatOneStatementSetsReachesTheNext(t *testing.T) {
	directAndPooled(t, func(t *testing.T, pooled bool) {
		p := newInboxProject(t)
		p.behindProxy(p.port(pooled))
		p.exec(`CREATE SCHEMA acme; CREATE ROLE ` + p.database + `;
			CREATE PROCEDURE act(n int) LANGUAGE plpgsql AS $$ DECLARE rest refcursor; BEGIN
				INSERT INTO public.effects SELECT concat_ws(' ', nullif(current_setting('app.tenant', true), ''),
					current_schema, current_user, current_setting('TimeZone') = 'Asia/Tokyo', to_regclass('pg_temp.scratch'));
				CASE n % 50
				WHEN 1 THEN PERFORM set_config('app.tenant', 'acme', true); SET LOCAL search_path = acme;
				WHEN 11 THEN PERFORM set_config('app.tenant', 'acme', false); SET TimeZone = 'Asia/Tokyo';
				WHEN 21 THEN SET LOCAL ROLE ` + p.database + `;
				WHEN 31 THEN SET SESSION AUTHORIZATION ` + p.database + `;
				WHEN 41 THEN CREATE TEMP TABLE scratch () ON COMMIT DROP; OPEN rest FOR SELECT FROM scratch;
				ELSE END CASE;
			END $$`)
		p.seed("async", 1, 500)
		contains(t, p.ok("consume", "async", "--until-empty", "--sql=CALL act((@payload->>'n')::int)").all(), "handled=500 forwarded=0 retried=0")
		equal(t, "what the statements saw", slices.Compact(sorted(p.effects())), []string{"public " + testenv.User + " f"})
	})
}

func TestStatementRunsUnderTheUsersOwnSettings(t *testing.T) {
	directAndPooled(t, func(t *testing.T, pooled bool) {
		p := newInboxProject(t)
		p.exec(fmt.Sprintf("ALTER DATABASE %s SET lock_timeout = '77s'", p.database))
		p.behindProxy(p.port(pooled))
		p.seed("async", 1, 1)
		p.ok("consume", "async", "--until-empty", "--sql=INSERT INTO effects SELECT concat_ws(' ', @transport, @type, current_setting('enable_seqscan'), current_setting('lock_timeout'))")
		equal(t, "effects", p.effects(), []string{`async App\Ping on 77s`})
	})
}

func TestStatementsCommitOfUnknownOutcomeLeavesOneEffect(t *testing.T) {
	t.Parallel()
	p := newInboxProject(t)
	proxy := p.behindProxy(server.Port)
	p.seed("async", 1, 300)
	w := p.start("consume", "async", "--fetch-size=10", "--sql=INSERT INTO effects SELECT @payload->>'n' FROM pg_sleep(0.003)")
	w.waitLog("consuming")
	proxy.BreakCommits(5)
	p.waitCount("true", 0)
	contains(t, w.stop().all(), "retried=0 failed=0")
	equal(t, "commits were broken", proxy.Doubted.Load() > 3, true)
	equal(t, "effects", p.effectCount(), 300)
	equal(t, "distinct effects", p.number("SELECT count(DISTINCT effect) FROM effects"), 300)
}

func TestWhatAStatementLeavesInTheTransactionFailsNoOtherMessage(t *testing.T) {
	t.Parallel()
	p := newInboxProject(t)
	p.exec(`CREATE FUNCTION act() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
		CREATE TEMP TABLE scratch () ON COMMIT DROP; SET LOCAL search_path = tenant; INSERT INTO public.effects VALUES ('x'); SET LOCAL ROLE pg_monitor; END $$`)
	p.seed("async", 1, 10)
	contains(t, p.ok("consume", "async", "--until-empty", "--fetch-size=10", "--sql=\ufeffSELECT public.act()").all(), "handled=10 forwarded=0 retried=0")
	equal(t, "effects", p.effectCount(), 10)
}

func TestDeferredTriggerIsBoundByRetriesAndTheTimeLimit(t *testing.T) {
	t.Parallel()
	p := newInboxProject(t)
	p.exec(`CREATE FUNCTION late() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		IF NEW.effect = '1' THEN RAISE object_not_in_prerequisite_state; END IF; PERFORM pg_sleep(600); RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER late AFTER INSERT ON effects INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION late()`)
	p.seed("async", 1, 2)
	contains(t, p.ok("consume", "async", "--until-empty", "--handler-timeout=0.3", "--sql=INSERT INTO effects VALUES (@payload->>'n')").all(), "retried=4 failed=2")
}
