// Command msgctl operates Symfony Messenger's tables on PostgreSQL.
package main

import (
	"os"

	"msgctl/cmd"
)

func main() {
	os.Exit(cmd.Main())
}
