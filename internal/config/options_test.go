package config

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"msgctl/internal/testenv"
)

// listOptions prints the names in a constant of a transport's Connection. It is a list of names, or their defaults by name.
const listOptions = `<?php require '../testenv/peer.php';
	$list = (new ReflectionClassConstant('Symfony\Component\Messenger\Bridge\\'.$argv[1], $argv[2]))->getValue();
	echo json_encode(array_is_list($list) ? $list : array_keys($list));`

func TestEveryOptionOfTheNewestSymfonyIsHonouredOrRefusedOrNotOurs(t *testing.T) {
	if testing.Short() {
		t.Skip("it needs PHP")
	}
	script := filepath.Join(t.TempDir(), "options.php")
	equal(t, "error", os.WriteFile(script, []byte(listOptions), 0o600), nil)
	for _, c := range []struct {
		table           optionTable
		class, constant string
	}{
		{doctrineOptions, `Doctrine\Transport\PostgreSqlConnection`, "DEFAULT_OPTIONS"},
		{amqpOptions, `Amqp\Transport\Connection`, "AVAILABLE_OPTIONS"},
		{amqpQueueOptions, `Amqp\Transport\Connection`, "AVAILABLE_QUEUE_OPTIONS"},
		{amqpExchangeOptions, `Amqp\Transport\Connection`, "AVAILABLE_EXCHANGE_OPTIONS"},
		{redisOptions, `Redis\Transport\Connection`, "DEFAULT_OPTIONS"},
		{sqsOptions, `AmazonSqs\Transport\Connection`, "DEFAULT_OPTIONS"},
		{beanstalkdOptions, `Beanstalkd\Transport\Connection`, "DEFAULT_OPTIONS"},
	} {
		out, err := exec.Command(testenv.Symfony81.Program("php"), script, c.class, c.constant).CombinedOutput()
		var theirs []string
		if err != nil || json.Unmarshal(out, &theirs) != nil || len(theirs) == 0 {
			t.Fatalf("%s: %v: %s", c.class, err, out)
		}
		ours := c.table.names()
		unsorted := slices.DeleteFunc(theirs, func(name string) bool { return slices.Contains(ours, name) })
		equal(t, c.class+": options that its table lacks", len(unsorted), 0)
		equal(t, c.class+": options of two kinds", len(ours)-len(slices.Compact(slices.Sorted(slices.Values(ours)))), 0)
	}
}
