package config

import (
	"slices"
	"strings"
)

// optionTable sorts a transport's options into three kinds, so that none is known by name and then dropped. Each is a list of words.
type optionTable struct {
	honoured string
	// symfonyOnly concern only Symfony's workers and its clients. They change nothing about what becomes of a message under msgctl.
	symfonyOnly string
	// refused are refused by name, unless they have the value that turns them off.
	refused string
}

func (t optionTable) names() []string {
	return slices.Concat(strings.Fields(t.honoured), strings.Fields(t.symfonyOnly), strings.Fields(t.refused))
}

// The tests compare these tables with the lists of the newest Symfony.
var (
	doctrineOptions = optionTable{
		honoured:    "table_name queue_name redeliver_timeout use_notify",
		symfonyOnly: "auto_setup check_delayed_interval get_notify_timeout",
	}
	amqpOptions = optionTable{
		honoured: "host port vhost user login password queues exchange cacert cert key verify sasl_method connection_name",
		// Of "delay", setup-transports declares the exchange for Symfony's workers. msgctl's delayed messages wait in PostgreSQL.
		symfonyOnly: `delay auto_setup retry persistent frame_max channel_max heartbeat prefetch_count
			read_timeout write_timeout confirm_timeout connect_timeout rpc_timeout`,
	}
	amqpExchangeOptions = optionTable{honoured: "name type default_publish_routing_key flags arguments bindings"}
	amqpBindingOptions  = optionTable{honoured: "binding_keys binding_arguments"}
	amqpQueueOptions    = optionTable{honoured: "binding_keys binding_arguments flags arguments", refused: "bindings"}
	redisOptions        = optionTable{
		honoured: "host port stream group auto_setup delete_after_ack stream_max_entries dbindex redeliver_timeout auth serializer ssl tls",
		// msgctl rejects nothing, because it keeps every failed message in a failure transport.
		symfonyOnly: "delete_after_reject consumer claim_interval lazy timeout read_timeout retry_interval persistent persistent_id alias",
		refused:     "sentinel sentinel_master sentinel_auth redis_sentinel cluster",
	}
	sqsOptions = optionTable{
		honoured: `access_key secret_key session_token region endpoint account queue_name wait_time visibility_timeout sslmode
			queue_attributes queue_tags`,
		symfonyOnly: "auto_setup buffer_size poll_timeout debug",
		refused:     "delete_on_rejection retry_delay", // which counts only when the first is false
	}
	beanstalkdOptions = optionTable{honoured: "tube_name ttr", symfonyOnly: "timeout bury_on_reject"}
)
