CREATE TABLE orders (id serial PRIMARY KEY, customer text NOT NULL, cents int NOT NULL);
CREATE TABLE points (order_id int PRIMARY KEY REFERENCES orders, points int NOT NULL);
CREATE TABLE sent_mail (id serial PRIMARY KEY, recipient text NOT NULL, subject text NOT NULL);
CREATE TABLE view_counts (id serial PRIMARY KEY, views int NOT NULL);
CREATE TABLE reports (id serial PRIMARY KEY, views int NOT NULL, pid int NOT NULL);
