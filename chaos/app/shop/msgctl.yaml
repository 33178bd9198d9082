transports: {app: {inbox: true}}
